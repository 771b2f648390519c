"""Scripts that write the generated parts of the repository. `./do` runs them."""
