"""Solvers for one policy's linear system, (I − γ·P^π) x = b with x = 0 on the boundary. They certify no error bound."""
