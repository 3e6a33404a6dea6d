gateway_sources += files(
  'accounts.c',
  'global_tokens.c',
  'origin.c',
  'token_copies.c',
  'token_expiry.c',
)
