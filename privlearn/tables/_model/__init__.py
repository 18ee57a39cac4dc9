"""The one table model: variables, cells and their equations, and the frames that show them."""
