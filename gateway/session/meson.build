gateway_sources += files(
  'attachment.c',
  'endpoints.c',
  'history.c',
  'journal.c',
  'keeper.c',
  'limiter.c',
  'recording.c',
  'recording_endpoints.c',
  'rights.c',
  'stream_endpoints.c',
  'sweeper.c',
  'witness.c',
)
