# The ExecuTorch adapters on the runtime from the wheel, which needs no PyTorch and has no Cadence kernel.
apt_install g++ python3-pip
install_release
python3 -m pip download --quiet --no-deps --only-binary :all: --dest "$WORK" executorch==1.6.0
python3 -m zipfile -e "$WORK"/executorch-*.whl "$WORK/wheel"
et=$WORK/wheel/executorch
cxx=(g++ -std=c++17 -Wall -Wextra -Werror -pedantic -DC10_USING_CUSTOM_GENERATED_MACROS -isystem "$et/include"
  -isystem "$et/include/executorch/runtime/core/portable_type/c10" -I"$PREFIX/include"
  -I"$PREFIX/include/sparq/executorch")

# The release's own convolution schemas, and the two that it has dropped.
head='Tensor input, Tensor weight, Tensor bias, int[] stride, SymInt[] padding, int[] dilation, int groups'
head+=', int input_zero_point'
tail='bool channel_last=False, *, Tensor(a!) out) -> Tensor(a!)'
{
  tr -d '\n' <"$et/backends/cadence/aot/ops_registrations.py" | sed 's/" *"//g' |
    grep -oP '"\K(quantized_(depthwise_)?)?conv[12]d\w*\.\w*out\([^"]*'
  echo "quantized_conv.out($head, Tensor weight_zero_point, Tensor bias_scale, float out_scale, int out_zero_point," \
    "Tensor out_multiplier, Tensor out_shift, $tail"
  echo "quantized_conv.per_tensor_out($head, int weight_zero_point, float bias_scale, float out_scale," \
    "int out_zero_point, int out_multiplier, int out_shift, $tail"
} >"$WORK/schemas.txt"

# The second translation unit is the one that a functions.yaml build adds: it must hold a symbol for every operator.
echo '#include <sparq_executorch.h>' >"$WORK/kernels.cc"
"${cxx[@]}" -O2 -fno-exceptions -fno-rtti -DSPARQ_EXECUTORCH_EMIT_KERNELS -c "$WORK/kernels.cc" -o "$WORK/kernels.o"
diff <(sed 's/(.*//; s/\./_/' "$WORK/schemas.txt" | sort) \
  <(nm -C --defined-only "$WORK/kernels.o" | grep -oP ' W sparq::native::\K\w+' | sort)

# The headers of October 2024, the oldest that the adapters serve. That wheel has no runtime to link.
python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.11 --platform manylinux1_x86_64 \
  --dest "$WORK/old" executorch==0.4.0
python3 -m zipfile -e "$WORK"/old/*.whl "$WORK/old"
g++ -std=c++17 -Wall -Wextra -Werror -pedantic -fsyntax-only -isystem "$WORK/old/executorch/include" \
  -I"$PREFIX"/include{,/sparq/executorch} -include sparq_executorch_register.h "$WORK/kernels.cc"

"${cxx[@]}" -Ic_tests/support c_tests/originals/executorch.cc "$WORK/kernels.o" -L"$et/lib" -lexecutorch \
  -L"$PREFIX/lib" -lsparq -Wl,-rpath,"$et/lib:$PREFIX/lib" -o "$WORK/client"
cd c_tests/vectors && "$WORK/client" <"$WORK/schemas.txt"
