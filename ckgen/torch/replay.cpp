// A kernel for PyTorch's dispatcher that repeats a convolution's launches without entering Python.
//
// A new kind of call goes to an operator written in Python. That returns the results, and with them a script
// (devices/script.py) or, if the call takes more than launches, an empty list.

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/hash.h>
#include <torch/library.h>

#include <cstring>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

namespace {

using Word = int64_t;
using Kind = c10::SmallVector<Word, 80>;
using CFunction = int (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);
using StreamGetter = int (*)(int32_t gpu, Word* stream);

// The numbers of a call's addresses, as in replay.py.
constexpr int operand_count = 3, first_result = 3, workspace_number = 6, stream_number = -1;
constexpr Word widest_access = 16;

struct Result {
    c10::DimVector sizes, strides;
    std::optional<c10::ScalarType> dtype;  // none for a gradient that is not wanted
};

struct Replay {
    std::vector<Result> results;
    c10::Allocator* allocator = nullptr;
    std::vector<Word> script;  // see script_words in replay.py
};

struct KindHash {
    size_t operator()(const Kind& kind) const { return c10::hash<c10::IntArrayRef>()(kind); }
};

std::unordered_map<Kind, Replay, KindHash> replays;
uint64_t times_forgotten = 0;
std::shared_mutex replays_mutex;
std::mutex script_mutexes[16];  // a script serves one GPU, and running it overwrites its blanks

void describe(const c10::IValue& value, Kind& kind) {
    if (value.isTensor() && value.toTensor().defined()) {
        const at::Tensor& tensor = value.toTensor();
        kind.append({tensor.dim(), Word(tensor.scalar_type()), Word(tensor.device().type()), tensor.get_device()});
        kind.append(tensor.sizes().begin(), tensor.sizes().end());
        kind.append(tensor.strides().begin(), tensor.strides().end());
    } else if (value.isList()) {
        kind.push_back(value.toListRef().size());
        for (const c10::IValue& element : value.toListRef()) describe(element, kind);
    } else {
        kind.push_back(value.isBool() ? value.toBool() : value.isInt() ? value.toInt() : -1);
    }
}

// All that decides which kernels serve a call.
Kind kind_of(c10::ArrayRef<c10::IValue> arguments) {
    const at::Context& settings = at::globalContext();
    Kind kind{Word(arguments.size()), settings.deterministicCuDNN(), settings.deterministicAlgorithms(),
              Word(settings.float32Precision(at::Float32Backend::CUDA, at::Float32Op::CONV))};
    for (const c10::IValue& argument : arguments) describe(argument, kind);
    return kind;
}

Replay replay_of(c10::ArrayRef<c10::IValue> results, std::vector<Word> script) {
    Replay replay{.script = std::move(script)};
    for (const c10::IValue& value : results) {
        Result& result = replay.results.emplace_back();
        if (!value.isTensor() || !value.toTensor().defined()) continue;
        const at::Tensor& tensor = value.toTensor();
        result = {c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides()), tensor.scalar_type()};
        replay.allocator = tensor.storage().allocator();
    }
    return replay;
}

// Makes every call even after one has failed, since the last may restore the thread's context.
bool run_script(c10::ArrayRef<Word> script, const Word* addresses, Word stream) {
    const auto calls = script.slice(2, script[1]), blanks = script.slice(2 + script[1]);
    for (size_t i = 0; i < blanks.size(); i += 3) {
        const Word value = blanks[i + 1] == stream_number ? stream : addresses[blanks[i + 1]] + blanks[i + 2];
        std::memcpy(reinterpret_cast<void*>(blanks[i]), &value, sizeof value);
    }
    int failed = 0;
    for (const Word call : calls) {
        const Word* w = reinterpret_cast<const Word*>(call);
        failed |= reinterpret_cast<CFunction>(w[0])(w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11]);
    }
    return !failed;
}

class ReplayingKernel : public c10::OperatorKernel {
public:
    ReplayingKernel(const char* in_python, c10::DispatchKey key, StreamGetter get_stream)
        : in_python_(c10::Dispatcher::singleton().findSchemaOrThrow(in_python, "")),
          key_(key),
          get_stream_(get_stream) {}

    void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) {
        const size_t count = op.schema().arguments().size();
        Kind kind = kind_of(torch::jit::last(stack, count));
        std::shared_lock reading(replays_mutex);
        const auto found = replays.find(kind);
        if (found != replays.end() && repeat(found->second, *stack, count)) return;
        const uint64_t forgotten_before = times_forgotten;
        reading.unlock();

        in_python_.callBoxedForDispatchKey(key_, *stack);
        std::vector<Word> script = torch::jit::pop(stack).toIntVector();
        if (script.empty()) return;
        Replay replay = replay_of(torch::jit::last(stack, op.schema().returns().size()), std::move(script));
        std::unique_lock writing(replays_mutex);
        if (times_forgotten == forgotten_before) replays.emplace(std::move(kind), std::move(replay));
    }

private:
    // False leaves the call to Python, which copies a misaligned operand, and explains a launch that fails.
    bool repeat(const Replay& replay, torch::jit::Stack& stack, size_t count) const {
        const auto arguments = torch::jit::last(stack, count);
        Word addresses[workspace_number + 1] = {}, stream = 0;
        for (int i = 0; i < operand_count; ++i) {
            if (!arguments[i].isTensor() || !arguments[i].toTensor().defined()) continue;
            addresses[i] = reinterpret_cast<Word>(arguments[i].toTensor().const_data_ptr());
            if (!addresses[i] || addresses[i] % widest_access) return false;
        }
        const c10::Device device = arguments[0].toTensor().device();
        const c10::DeviceGuard on_device(device);
        at::Tensor results[workspace_number - first_result];
        for (size_t i = 0; i < replay.results.size(); ++i) {
            const auto& [sizes, strides, dtype] = replay.results[i];
            if (!dtype) continue;
            const c10::DispatchKeySet keys(key_);
            results[i] = at::detail::empty_strided_generic(sizes, strides, replay.allocator, keys, *dtype);
            addresses[first_result + i] = reinterpret_cast<Word>(results[i].mutable_data_ptr());
        }
        const c10::DataPtr workspace = replay.allocator->allocate(replay.script[0]);
        addresses[workspace_number] = reinterpret_cast<Word>(workspace.get());
        if (get_stream_(device.index(), &stream)) return false;
        {
            const std::lock_guard running(script_mutexes[size_t(device.index()) % std::size(script_mutexes)]);
            if (!run_script(replay.script, addresses, stream)) return false;
        }
        torch::jit::drop(stack, count);
        for (size_t i = 0; i < replay.results.size(); ++i) stack.emplace_back(std::move(results[i]));
        return true;
    }

    c10::OperatorHandle in_python_;
    c10::DispatchKey key_;
    StreamGetter get_stream_;
};

struct NoWarnings : c10::WarningHandler {
    void process(const c10::Warning&) override {}
};

}  // namespace

// Makes this the kernel of an operator of aten, until the result is given to `uninstall`.
extern "C" torch::Library* install(const char* name, const char* in_python, const char* key_name, StreamGetter getter) {
    const c10::DispatchKey key = c10::parseDispatchKey(key_name);
    auto* library = new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
    auto kernel = std::make_unique<ReplayingKernel>(in_python, key, getter);
    NoWarnings silence;  // that a kernel is overridden
    const c10::WarningUtils::WarningHandlerGuard silenced(&silence);
    library->impl(name, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
    return library;
}

extern "C" void uninstall(torch::Library* library) { delete library; }

// Once this returns, no script is in use, and their memory may be freed.
extern "C" void forget() {
    const std::unique_lock writing(replays_mutex);
    replays.clear();
    ++times_forgotten;
}
