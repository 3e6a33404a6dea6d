http_sources = files(
  'client.c',
  'location.c',
  'message.c',
  'proxy.c',
  'proxy_tunnel.c',
  'server.c',
  'url.c',
  'websocket.c',
  'websocket_frame.c',
)
http_needs = [mux, http_parser]
http_args = []
if has_agent
  http_sources += files(
    'fetch.c',
    'lws_adapter.c',
    'websocket_accept.c',
  )
  # Only their headers: lws_adapter.c and fetch.c load them, so that no other command pays for that.
  http_needs += [lws.partial_dependency(compile_args: true),
                 dependency('libcurl', version: '>=7.87').partial_dependency(compile_args: true)]
  http_args += '-DLWS_SONAME="@0@"'.format(lws_soname)
endif
http = declare_dependency(
  link_with: static_library('http', http_sources, dependencies: http_needs, c_args: http_args),
  dependencies: http_needs)
