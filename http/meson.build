http_sources = files(
  'client.c',
  'message.c',
  'server.c',
  'url.c',
  'websocket.c',
  'websocket_frame.c',
)
http_needs = [mux, http_parser]
http = declare_dependency(
  link_with: static_library('http', http_sources, dependencies: http_needs),
  dependencies: http_needs)
