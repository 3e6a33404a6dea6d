node_sources += files(
  'forward.c',
  'home_folder.c',
  'home_server.c',
  'main.c',
  'protocol.c',
  'relay.c',
  'routes.c',
)
