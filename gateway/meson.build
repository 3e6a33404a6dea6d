gateway_sources = files('leader.c', 'server.c')
# Each subfolder may use only those before it.
subdir('core')
subdir('cluster')
subdir('access')
subdir('audit')
subdir('requests')
subdir('session')
subdir('dispatch')
subdir('scheduler')
subdir('storage')
subdir('backend/orch')
subdir('backend/nomad')
subdir('api')
gateway_needs = [shim, stream, store, web]
gateway = declare_dependency(
  link_with: static_library('gateway', gateway_sources, dependencies: gateway_needs),
  dependencies: gateway_needs)
