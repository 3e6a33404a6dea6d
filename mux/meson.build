mux_sources = files(
)
mux_needs = [auth]
mux = declare_dependency(
  link_with: static_library('mux', mux_sources, dependencies: mux_needs),
  dependencies: mux_needs)
