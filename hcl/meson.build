hcl_sources = files(
  'constraint.c',
  'item.c',
  'parse.c',
  'scan.c',
)
hcl_needs = [base]
hcl = declare_dependency(
  link_with: static_library('hcl', hcl_sources, dependencies: hcl_needs),
  dependencies: hcl_needs)
