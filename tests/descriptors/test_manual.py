import re
from pathlib import Path


def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "descriptors.md").read_text(encoding="utf-8")
    namespace = {"__name__": "manual"}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, namespace)
    namespace["test_swizzled_rows"]()
