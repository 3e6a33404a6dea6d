store_sources = files(
)
store_needs = [auth, sqlite]
store = declare_dependency(
  link_with: static_library('store', store_sources, dependencies: store_needs),
  dependencies: store_needs)
