/* Linux maps a program's code in pieces of 64 kB or more. Scattered among the rest, code that never runs becomes
   resident with it, and makes up a tenth of a small daemon's memory. A pattern that is missing or stale here costs
   only that. */
SECTIONS {
  .text.seldom_used : {
    /* Kubernetes, with what it brings in */
    *(.text.*kube* .text.*k8s_openapi* .text.*jsonpath* .text.*pest* .text.*regex* .text.*aho_corasick*)
    *(.text.*tower* .text.*futures_* .text.*serde*private*)
    /* TLS, HTTP, metrics and status */
    *(.text.*rustls* .text.*webpki* .text._ZN4ring* .text.*$ring..* .text.*hyper* .text._ZN4http* .text.*$http..*)
    *libring-*:*(.text)
    *(.text.*prometheus* .text.*serde_json* .text.*onionbraid6report6status*)
    /* The other commands */
    *(.text.*clap_complete* .text.*clap_mangen* .text.*clap_builder*output* .text.*serde_yaml* .text.*libyaml*)
    *(.text.*onionbraid3cli4init* .text.*onionbraid3cli7operate* .text.*onionbraid3cli*check*)
    /* Errors and panics */
    *(.text.*annotate_snippets* .text.*gimli* .text.*addr2line* .text.*miniz* .text.*rustc_demangle*)
    *(.text.*core..fmt..Debug* .text.*core..error..Error* .text.*jiff*error* .text.*serde_saphyr*error*)
  }
} INSERT BEFORE .text;
