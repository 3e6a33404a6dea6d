net_sources = files(
  'address.c',
  'budget.c',
  'channel.c',
  'cipher.c',
  'dial.c',
  'link.c',
  'listener.c',
  'pair.c',
  'tls.c',
  'tls_channel.c',
)
if has_agent
  net_sources += files(
    'local_user.c',
    'socket_linux.c',
  )
else
  net_sources += files('socket_posix.c')
endif
net_needs = [auth]
net = declare_dependency(
  link_with: static_library('net', net_sources, dependencies: net_needs),
  dependencies: net_needs)
