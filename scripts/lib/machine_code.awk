# Reads cuobjdump's resource usage and machine code, with demangled names. Prints a table, then any faults.

function fault(text) {
  faults = faults "error: " text "\n"
}

function figure(key) {
  match($0, key ":[0-9]+")
  return substr($0, RSTART + length(key) + 1, RLENGTH - length(key) - 1) + 0
}

# Resource usage says "Function NAME:", and machine code "Function : NAME".
/Function/ {
  kernel = $0
  gsub(/^[ \t]*Function( :)? |:$|keel::kernels::|on_card::|\(anonymous namespace\)::/, "", kernel)
  if (!(kernel in known)) kernels[known[kernel] = ++kernel_count] = kernel
}
/^arch = / { arch = $3 }
/REG:/ {
  if (!(arch in seen)) archs[seen[arch] = ++arch_count] = arch
  registers[kernel, arch] = figure("REG")
  # Spilled registers and indexed arrays both live in the stack frame.
  local_bytes[kernel, arch] = figure("STACK") + figure("LOCAL")
}
/HMMA/ { tensor_cores[kernel, arch] = 1 }
/STG[.A-Z]*\.128/ { wide_stores[kernel, arch] = 1 }

END {
  for (a = 1; a <= arch_count; a++) printf "%8s", archs[a]
  print "  registers per thread, + bytes of local memory"
  for (k = 1; k <= kernel_count; k++) {
    kernel = kernels[k]
    for (a = 1; a <= arch_count; a++) {
      arch = archs[a]
      bytes = local_bytes[kernel, arch]
      printf "%8s", registers[kernel, arch] (bytes ? "+" bytes : "")
      if (bytes && kernel !~ /recurrent/) fault(kernel " uses " bytes " bytes of local memory on " arch ".")
      if (kernel !~ /chunked/ || kernel ~ /wkv4_/) continue  # WKV4 multiplies no matrices
      chunked++
      if (substr(arch, 4) + 0 < 80) continue  # there the kernel is a trap
      if (!tensor_cores[kernel, arch]) fault(kernel " has no HMMA instruction on " arch ".")
      if (kernel ~ /chunked_(for|back)ward/ && !wide_stores[kernel, arch]) {
        fault(kernel " has no 16-byte store on " arch ".")
      }
    }
    print "  " kernel
  }
  if (!chunked) fault("the file holds no machine code of a chunked kernel.")
  fflush()
  printf "%s", faults > "/dev/stderr"
  exit faults != ""
}
