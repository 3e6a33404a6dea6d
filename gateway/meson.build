gateway_sources = files(
  'acl_cache.c',
)
gateway_needs = [stream, store]
gateway = declare_dependency(
  link_with: static_library('gateway', gateway_sources, dependencies: gateway_needs),
  dependencies: gateway_needs)
