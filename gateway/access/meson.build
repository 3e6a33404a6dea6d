gateway_sources += files(
  'accounts.c',
  'acl_cache.c',
  'global_tokens.c',
  'origin.c',
  'refusal.c',
  'revoker.c',
  'token_expiry.c',
)
