mux_sources = files(
  'flight.c',
  'yamux.c',
)
mux_needs = [net]
mux = declare_dependency(
  link_with: static_library('mux', mux_sources, dependencies: mux_needs),
  dependencies: mux_needs)
