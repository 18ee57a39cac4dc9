"""Statistics by group: who contributes what, the noisy totals, and the figures made of them."""
