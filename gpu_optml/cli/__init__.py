"""The command line, a thin layer on `gpu_optml.solve`."""
