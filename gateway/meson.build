gateway_sources = files(
  'acl_cache.c',
  'endpoints/acl.c',
  'endpoints/alloc.c',
  'endpoints/client.c',
  'endpoints/common.c',
  'endpoints/evaluation.c',
  'endpoints/job.c',
  'endpoints/job_progress.c',
  'endpoints/job_write.c',
  'endpoints/namespace.c',
  'endpoints/node.c',
  'endpoints/render.c',
  'endpoints/status.c',
  'leader.c',
  'leader/liveness.c',
  'leader/lock.c',
  'leader/placement.c',
  'leader/plan.c',
  'leader/plan_allocs.c',
  'leader/plan_evaluations.c',
  'leader/plan_garbage.c',
  'leader/scheduler.c',
  'node_links.c',
)
gateway_needs = [stream, store]
gateway = declare_dependency(
  link_with: static_library('gateway', gateway_sources, dependencies: gateway_needs),
  dependencies: gateway_needs)
