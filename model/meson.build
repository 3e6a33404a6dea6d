model_sources = files(
  'alloc.c',
  'check.c',
  'constraint.c',
  'evaluation.c',
  'exec.c',
  'filter/match.c',
  'filter/parse.c',
  'host_volume.c',
  'job.c',
  'job/admit.c',
  'job/network.c',
  'job/schema.c',
  'job/validate.c',
  'job/variables.c',
  'jobspec.c',
  'log_query.c',
  'namespace.c',
  'node.c',
  'node_pool.c',
  'regexp.c',
  'session.c',
  'tar_command.c',
  'version.c',
)
model_needs = [base, pcre2]
model = declare_dependency(
  link_with: static_library('model', model_sources, dependencies: model_needs),
  dependencies: model_needs)
