node_sources = files(
)
node_needs = [stream]
node = declare_dependency(
  link_with: static_library('node', node_sources, dependencies: node_needs),
  dependencies: node_needs)
