"""The plain recurrent network: h(t) = activation(w_ih x(t) + b_ih + w_hh h(t - 1) + b_hh)."""
