net_sources = files(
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
  'tls_channel.c',
)
net_needs = [auth]
net = declare_dependency(
  link_with: static_library('net', net_sources, dependencies: net_needs),
  dependencies: net_needs)
