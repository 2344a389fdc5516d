//! A real control plane and stock cloud controller managers on loopback, for tests, the demo and benchmarks.
