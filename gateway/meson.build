gateway_sources = files(
  'acl_cache.c',
  'endpoints/acl.c',
  'endpoints/alloc.c',
  'endpoints/common.c',
  'endpoints/evaluation.c',
  'endpoints/job.c',
  'endpoints/job_progress.c',
  'endpoints/job_write.c',
  'endpoints/namespace.c',
  'endpoints/node.c',
  'endpoints/render.c',
  'endpoints/status.c',
)
gateway_needs = [stream, store]
gateway = declare_dependency(
  link_with: static_library('gateway', gateway_sources, dependencies: gateway_needs),
  dependencies: gateway_needs)
