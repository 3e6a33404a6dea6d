gateway_sources += files(
  'dispatch.c',
  'internal_call.c',
  'listing.c',
  'lookup.c',
  'page_token.c',
  'pending_stream.c',
  'resumer.c',
)
