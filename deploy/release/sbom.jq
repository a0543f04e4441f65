# Reads lines of kind, name, version and perhaps a licence, and writes a CycloneDX document of them.
{
  bomFormat: "CycloneDX",
  specVersion: "1.5",
  version: 1,
  metadata: {component: {type: "application", name: $name, version: $version}},
  components: [
    inputs
    | split(" ") as [$kind, $name, $version]
    # Older crates write a slash for OR.
    | (split(" ")[3:] | join(" ") | gsub(" ?/ ?"; " OR ")) as $licence
    | {type: "library", name: $name, version: $version, purl: "pkg:\($kind)/\($name | @uri)@\($version | @uri)"}
    + if $licence == "" then {} else {licenses: [{expression: $licence}]} end
  ]
}
