; The float16 conversions that LLVM calls where the CPU has no instruction for them, and that a
; Python process does not export. Double to half is direct: by way of float it would round twice.

define half @__truncdfhf2(double %x) nounwind {
  %bits = bitcast double %x to i64
  %top = lshr i64 %bits, 48
  %sign = and i64 %top, 32768
  %abs = and i64 %bits, 9223372036854775807

  ; Normal: rebias the exponent by 1008, and drop 42 bits, rounding half to even.
  %kept = lshr i64 %abs, 42
  %odd = and i64 %kept, 1
  %almost = add i64 %abs, 2199023255551
  %rounded = add i64 %almost, %odd
  %shifted = lshr i64 %rounded, 42
  %rebiased = sub i64 %shifted, 1032192
  %overflows = icmp sgt i64 %rebiased, 31744
  %normal = select i1 %overflows, i64 31744, i64 %rebiased

  ; Subnormal: adding 2^28 rounds to a multiple of 2^-24, and leaves the count in the low bits.
  %magnitude = bitcast i64 %abs to double
  %aligned = fadd double %magnitude, 268435456.0
  %aligned.bits = bitcast double %aligned to i64
  %subnormal = and i64 %aligned.bits, 2047

  %is.small = fcmp olt double %magnitude, 0x3F10000000000000
  %is.nan = fcmp uno double %x, %x
  %number = select i1 %is.small, i64 %subnormal, i64 %normal
  %unsigned = select i1 %is.nan, i64 32256, i64 %number
  %signed = or i64 %unsigned, %sign
  %narrow = trunc i64 %signed to i16
  %result = bitcast i16 %narrow to half
  ret half %result
}

define half @__truncsfhf2(float %x) nounwind {
  %wide = fpext float %x to double
  %result = call half @__truncdfhf2(double %wide)
  ret half %result
}

define float @__extendhfsf2(half %x) nounwind {
  %narrow = bitcast half %x to i16
  %bits = zext i16 %narrow to i32
  %sign.low = and i32 %bits, 32768
  %sign = shl i32 %sign.low, 16
  %abs = and i32 %bits, 32767

  ; In a float's fields the value is 2^112 too small, subnormals included.
  %placed = shl i32 %abs, 13
  %small = bitcast i32 %placed to float
  %scaled = fmul float %small, 0x46F0000000000000
  %finite = bitcast float %scaled to i32

  %is.finite = icmp ult i32 %abs, 31744
  %special = or i32 %placed, 2139095040
  %unsigned = select i1 %is.finite, i32 %finite, i32 %special
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define double @__extendhfdf2(half %x) nounwind {
  %single = call float @__extendhfsf2(half %x)
  %result = fpext float %single to double
  ret double %result
}

; For level 0, where a float16 is held as a float: see instructions.py.

define float @half_from_bits(i16 %bits) nounwind {
  %x = bitcast i16 %bits to half
  %result = call float @__extendhfsf2(half %x)
  ret float %result
}

define i16 @half_to_bits(float %x) nounwind {
  %narrow = call half @__truncsfhf2(float %x)
  %result = bitcast half %narrow to i16
  ret i16 %result
}

define float @half_round(double %x) nounwind {
  %narrow = call half @__truncdfhf2(double %x)
  %result = call float @__extendhfsf2(half %narrow)
  ret float %result
}
