node_sources = files('agent.c')
# Each subfolder may use only those before it.
subdir('task')
subdir('storage')
subdir('alloc')
subdir('sessions')
subdir('calls')
subdir('link')
subdir('companion')
node_needs = [copy, shim, stream, seccomp]
node = declare_dependency(
  link_with: static_library('node', node_sources, csi_proto, plugin_protos,
                            dependencies: node_needs),
  sources: csi_proto[1],
  dependencies: node_needs)
