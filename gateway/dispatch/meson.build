gateway_sources += files(
  'dispatch.c',
  'execute.c',
  'listing.c',
  'lookup.c',
  'page_token.c',
  'pending_stream.c',
  'resolve.c',
  'resumer.c',
)
