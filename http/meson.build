http_sources = files(
)
http_needs = [mux, http_parser]
http = declare_dependency(
  link_with: static_library('http', http_sources, dependencies: http_needs),
  dependencies: http_needs)
