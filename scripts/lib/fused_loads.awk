# Reads the lines of keel_fused_blocks, then cuobjdump's sm_90 machine code with demangled names. Prints how each fused
# bf16 kernel loads its rows, then any faults.

function fault(text) {
  faults = faults "error: " text "\n"
}

function hex(digits,  i, value) {
  for (i = 1; i <= length(digits); i++) value = 16 * value + index("0123456789abcdef", substr(digits, i, 1)) - 1
  return value
}

function key_of(operator, pass) {
  gsub(/_/, "", operator)
  return tolower(operator) " " pass
}

# Where instruction i branches to, or -1.
function target_of(i) {
  if (opcode[i] !~ /^BRA/ || !match(operands[i], /0x[0-9a-f]+/)) return -1
  return hex(substr(operands[i], RSTART + 2, RLENGTH - 2))
}

# Sets `first` and `last` to the ends of the loop over the rows, which is the longest with a load.
function find_loop(  i, j, target, has_load) {
  first = last = 0
  for (i = 1; i <= count; i++) {
    target = target_of(i)
    if (target < 0 || target > address[i]) continue
    has_load = 0
    for (j = i; j > 0 && address[j] >= target; j--) has_load += opcode[j] ~ /^LDG/
    if (has_load && i - j > last - first) {
      first = j + 1
      last = i
    }
  }
}

# A load is in flight until an instruction names one of its registers. That is taken to wait for all earlier loads, and
# loads that a predicate or a branch may skip are not counted, so `most` is a lower bound.
function read_kernel(  i, n, names, bytes, pending, flying, skipped_until, has_stored) {
  if (kernel == "") return
  find_loop()
  most[kernel] = 0
  for (i = first; i && i <= last; i++) {
    for (n = split(operands[i], names, /[^A-Z0-9]+/); n > 0; n--) {
      if (!(names[n] in pending)) continue
      split("", pending)
      flying = 0
    }
    if (target_of(i) > skipped_until) skipped_until = target_of(i)
    if (opcode[i] ~ /^STG/) {
      has_stored = 1
      if (opcode[i] !~ /\.128/) narrow_stores[kernel]++
    }
    if (opcode[i] !~ /^LDG/) continue
    bytes = opcode[i] ~ /\.128/ ? 16 : opcode[i] ~ /\.64/ ? 8 : 4
    # Drop path's factor is one number, which a call may lack.
    if (bytes < 16 && (bytes > 4 || factors[kernel]++ || !is_predicated[i] && address[i] >= skipped_until)) {
      narrow_loads[kernel]++
    }
    loads[kernel]++
    late_loads[kernel] += has_stored
    for (n = 0; n < bytes / 4; n++) pending["R" (substr(operands[i], 2) + n)] = 1
    if (!is_predicated[i] && address[i] >= skipped_until) flying += bytes
    if (flying > most[kernel]) most[kernel] = flying
  }
}

FNR == NR {
  key = key_of($1, $2)
  if (!(key in name)) keys[++key_count] = key
  name[key] = $1 " " $2
  launches[key] = launches[key] " " $3 " " $4 " " $5 " " $6
  next
}

/Function/ {
  read_kernel()
  kernel = ""
  count = 0
  if (!match($0, /fused_(for|back)ward<.*, __nv_bfloat16>/)) next
  n = split(substr($0, RSTART, RLENGTH), parts, /[<:,]+/)
  named = key_of(parts[n - 1], substr(parts[1], 7))
  if ($0 ~ /Function :/) kernel = named
}
/REG:/ && named != "" {
  registers[named] = substr($0, index($0, "REG:") + 4) + 0
  local_bytes[named] = substr($0, index($0, "STACK:") + 6) + substr($0, index($0, "LOCAL:") + 6)
  named = ""
}
kernel != "" && $1 ~ /^\/\*[0-9a-f]+\*\/$/ {
  address[++count] = hex(substr($1, 3, length($1) - 4))
  field = 2 + (is_predicated[count] = $2 ~ /^@/)
  opcode[count] = $field
  operands[count] = ""
  while (++field <= NF && $field != "/*") operands[count] = operands[count] $field
}

END {
  read_kernel()
  print "Fused bf16 kernels on sm_90, at the presets' width that keeps the least in flight:"
  printf "%-24s %9s %6s %13s %6s %8s %13s\n", "", "registers", "loads", "bytes at once", "width", "threads", "KB in flight"
  for (k = 1; k <= key_count; k++) {
    key = keys[k]
    if (!loads[key]) {
      fault(name[key] " has no loop that loads rows.")
      continue
    }
    # Each quarter of a multiprocessor has 16,384 registers, and a warp takes them in units of 256.
    room = 4 * 32 * int(64 / int((registers[key] + 7) / 8))
    least = -1
    n = split(launches[key], figures, " ")
    for (i = 1; i < n; i += 4) {
      if (figures[i + 2]) fault(name[key] " leaves " figures[i + 2] " threads of a block idle at width " figures[i] ".")
      blocks = int(room / figures[i + 1])
      threads = figures[i + 1] * (blocks < figures[i + 3] ? blocks : figures[i + 3])
      if (least >= 0 && threads >= least) continue
      least = threads
      width = figures[i]
    }
    kb = least * most[key] / 1000
    printf "%-24s %9d %6d %13d %6d %8d %13.1f\n", name[key], registers[key], loads[key], most[key], width, least, kb
    if (local_bytes[key]) fault(name[key] " spills " local_bytes[key] " bytes.")
    if (narrow_loads[key]) fault(name[key] " loads less than 16 bytes at a time.")
    if (narrow_stores[key]) fault(name[key] " stores less than 16 bytes at a time.")
    if (late_loads[key]) fault(name[key] " loads part of a row after a store.")
    if (kb < 14) fault(name[key] " keeps " kb " KB in flight on a multiprocessor at width " width ", and needs 14.")
  }
  if (!key_count) fault("there is no fused kernel to check.")
  fflush()
  printf "%s", faults > "/dev/stderr"
  exit faults != ""
}
