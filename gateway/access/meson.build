gateway_sources += files(
  'accounts.c',
  'global_tokens.c',
  'origin.c',
  'revoker.c',
  'token_copies.c',
  'token_expiry.c',
)
