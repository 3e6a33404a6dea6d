gateway_sources += files(
  'attachment.c',
  'endpoints.c',
  'history.c',
  'journal.c',
  'keeper.c',
  'quota.c',
  'recording_endpoints.c',
  'revoke.c',
  'rights.c',
  'sweeper.c',
)
