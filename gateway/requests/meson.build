gateway_sources += files(
  'announcer.c',
  'chat.c',
  'endpoints.c',
  'rights.c',
  'sweeper.c',
  'webhook.c',
)
