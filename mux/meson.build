mux_sources = files(
  'address.c',
  'budget.c',
  'channel.c',
  'cipher.c',
  'dial.c',
  'link.c',
  'listener.c',
  'local_user.c',
  'pair.c',
  'tls.c',
  'yamux.c',
)
mux_needs = [auth]
mux = declare_dependency(
  link_with: static_library('mux', mux_sources, dependencies: mux_needs),
  dependencies: mux_needs)
