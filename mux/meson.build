mux_sources = files(
  'address.c',
  'channel.c',
  'cipher.c',
  'dial.c',
  'link.c',
  'listener.c',
  'lobby.c',
  'pair.c',
  'tls.c',
  'yamux.c',
)
mux_needs = [auth]
mux = declare_dependency(
  link_with: static_library('mux', mux_sources, dependencies: mux_needs),
  dependencies: mux_needs)
