model_sources = files(
  'access_request.c',
  'alloc.c',
  'audit_link.c',
  'check.c',
  'deployment.c',
  'evaluation.c',
  'exec/exec.c',
  'exec/file_query.c',
  'exec/log_query.c',
  'exec/session.c',
  'exec/plain_command.c',
  'exec/task_fate.c',
  'exec/words.c',
  'job/actions.c',
  'job/admit.c',
  'job/artifact.c',
  'job/constraint.c',
  'job/job.c',
  'job/jobspec.c',
  'job/network.c',
  'job/periodic.c',
  'job/refusals.c',
  'job/schema.c',
  'job/services.c',
  'job/template.c',
  'job/validate.c',
  'job/variables.c',
  'job/version.c',
  'job/volumes.c',
  'namespace.c',
  'node.c',
  'node_pool.c',
  'regexp.c',
  'volume/csi.c',
  'volume/host_volume.c',
)
model_needs = [hcl, pcre2]
if has_agent
  model_sources += files('filter/filter.c')
endif
model = declare_dependency(
  link_with: static_library('model', model_sources, dependencies: model_needs),
  dependencies: model_needs)
