http_sources = files(
  'client.c',
  'fetch.c',
  'location.c',
  'lws_adapter.c',
  'message.c',
  'proxy.c',
  'proxy_tunnel.c',
  'server.c',
  'url.c',
  'websocket.c',
  'websocket_frame.c',
)
# Only their headers: lws_adapter.c and fetch.c load them, so that no other command pays for that.
http_needs = [mux, http_parser, lws.partial_dependency(compile_args: true),
              dependency('libcurl', version: '>=7.87').partial_dependency(compile_args: true)]
http = declare_dependency(
  link_with: static_library('http', http_sources, dependencies: http_needs,
                            c_args: '-DLWS_SONAME="@0@"'.format(lws_soname)),
  dependencies: http_needs)
