/* Gathers code that most agents never run. The kernel maps 64 KiB around each page that is touched, so such code
   costs memory when it lies among the rest. A pattern that matches nothing does no harm. */
SECTIONS {
  .text.seldom : {
    /* kube's support for legacy auth providers */
    *(.text.*regex* .text.*aho_corasick* .text.*jsonpath_rust* .text.*pest*)
    /* backtraces, help and error reports */
    *(.text.*backtrace* .text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*miniz_oxide*)
    *(.text.*annotate_snippets* .text.*clap_builder6output* .text.*clap_builder5error*)
    /* other commands */
    *(.text.*serde_saphyr3ser* .text.*serde_saphyr..ser*)
    *(.text.*kube_node_agent6doctor* .text.*kube_node_agent..doctor*)
    /* optional features */
    *(.text.*kube_node_agent5cloud* .text.*kube_node_agent..cloud*)
    *(.text.*rcgen* .text.*yasna*)
  }
} INSERT BEFORE .text;
