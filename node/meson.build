node_sources = files(
  'agent.c',
  'alloc_runner.c',
  'driver/driver.c',
  'driver/raw_exec.c',
  'fingerprint.c',
  'restart.c',
  'runner.c',
  'state.c',
  'supervisor/client.c',
  'supervisor/descendants.c',
  'supervisor/execs.c',
  'supervisor/logs.c',
  'supervisor/main.c',
  'supervisor/process_source.c',
  'supervisor/protocol.c',
  'supervisor/spawn.c',
  'supervisor/usage.c',
  'sync.c',
  'task_dir.c',
  'task_env.c',
  'task_runner.c',
  'uplink.c',
  'user.c',
)
node_needs = [stream]
node = declare_dependency(
  link_with: static_library('node', node_sources, dependencies: node_needs),
  dependencies: node_needs)
