"""Short names and families. The expected values are model-labelled."""

import pytest

from compiletui.profiling.analysis.kernels.families import family_of
from compiletui.profiling.analysis.kernels.names import make_unique, short_name
from compiletui.profiling.analysis.matching.by_name import stable_name

ADD = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<{0}>, "
    "std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<{0}>, std::array<char*, 3ul>)"
)
SUM = (
    "void at::native::reduce_kernel<{}, 1, at::native::ReduceOp<float, at::native::func_wrapper_t<"
    "float, at::native::sum_functor<float, float, float>::operator()>, unsigned int> >(ReduceOp)"
)
FPROP = "sm90_xmma_fprop_implicit_gemm_f32f32_tf32f32_f32_nhwckrsc_nhwc_tilesize64x128x32_g1_cudnn"
WGRAD = (
    "_ZN17cutlass__5x_cudnn6KernelINS_4conv6kernel23ImplicitGemmConvolutionINS1_11threadblock22Impl"
    "icitGemmMultistageINS_4gemm9GemmShapeILi64ELi64ELi32EEENS4_52Conv2dWgradOutputGradientTileAcce"
    "ssIteratorOptimizedINS_11MatrixShapeILi64ELi32EEENS_10tfloat32_tE"
)
GEMM = "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_bf16_256x128_64x3_tn_align2>(P)"


@pytest.mark.parametrize(
    ("name", "short", "family"),
    [
        (ADD.format("c10::BFloat16"), "add bf16 (ATen)", "pointwise"),
        (SUM.format(512), "sum f32 (ATen)", "reduction"),
        (FPROP, "conv fprop tf32 64x128x32 (cuDNN)", "convolution"),
        (WGRAD, "conv wgrad tf32 64x64x32 (cuDNN)", "convolution"),
        (GEMM, "gemm bf16 256x128 tn (CUTLASS)", "matrix product"),
        ("ampere_sgemm_128x64_nn", "gemm f32 128x64 nn (cuBLAS)", "matrix product"),
        (
            "Cijk_Alik_Bljk_BBS_BH_MT16x32x512_SN",
            "gemm bf16 16x32x512 tn (Tensile)",
            "matrix product",
        ),
        (
            "ncclDevKernel_AllGather_RING_LL(Args<4096ul>)",
            "AllGather ring ll (NCCL)",
            "communication",
        ),
        (
            "void cudnn::ops::nchwToNhwcKernel<float>(P)",
            "nchw_to_nhwc f32 (cuDNN)",
            "layout conversion",
        ),
        ("_ZN3lib15rms_norm_kernelIN3c108BFloat16ELi256EEEvPT_", "rms_norm bf16", "norm"),
        ("triton_per_fused_add_native_layer_norm_view_4", "add_layer_norm #4 (Triton)", "norm"),
        ("triton_red_fused_mul_sum_1", "mul_sum #1 (Triton)", "reduction"),
        ("triton_poi_fused_addmm_gelu_2", "gelu #2 (Triton)", "pointwise"),
        ("triton_tem_fused_addmm_relu_0", "addmm_relu #0 (Triton)", "matrix product"),
        ("triton_tem_fused_flex_attention_0", "flex_attention #0 (Triton)", "attention"),
        ("graph_1_cpp_fused__softmax_div_0", "softmax_div #0 (C++)", "softmax"),
        ("aten::mkldnn_convolution", "aten::mkldnn_convolution", "convolution"),
        ("aten::native_batch_norm", "aten::native_batch_norm", "norm"),
        ("aten::clamp_min", "aten::clamp_min", "pointwise"),
        ("aten::mkldnn_rnn_layer_backward", "aten::mkldnn_rnn_layer_backward", "matrix product"),
        ("aten::_fft_r2c", "aten::_fft_r2c", "other"),
        ("aten::_ctc_loss", "aten::_ctc_loss", "other"),
        ("aten::as_strided", "aten::as_strided", "view and allocation"),
        ("=ABS(A1) | b", "=ABS(A1) | b", "other"),
        ("my_kernel", "my_kernel", "other"),
    ],
    ids=lambda value: value[:20],
)
def test_name_and_family(name, short, family):
    operator = name if name.startswith("aten::") else ""
    assert (short_name(name), family_of("kernel", name, operator=operator)) == (short, family)


def test_the_operator_decides_what_a_library_kernel_is_for():
    assert family_of("kernel", GEMM, operator="aten::convolution_backward") == "convolution"
    assert family_of("kernel", "my_kernel", operator="mylib::rms_norm") == "norm"
    assert family_of("kernel", ADD.format("float"), operator="aten::mm") == "matrix product"


@pytest.mark.parametrize(
    ("grid", "shapes", "strides", "family"),
    [
        ("[1,1,1]", "[[8,4,3,3],[8,4,3,3],[]]", "[[36,9,3,1],[36,1,12,4],[]]", "layout conversion"),
        ("[9,1,1]", "[[8,4,3,3],[4],[]]", "[[36,9,3,1],[1],[]]", "pointwise"),
        ("[1,64,1]", "", "", "layout conversion"),
        ("[64,1,1]", "", "", "pointwise"),
    ],
)
def test_a_kernel_named_after_a_convolution_is_not_one(grid, shapes, strides, family):
    name = "triton_poi_fused_convolution_0"
    assert family_of("kernel", name, grid, name, shapes, strides) == family


def test_kernels_that_would_look_alike_show_what_differs():
    names = [SUM.format(128), SUM.format(512)]
    short = make_unique({name: short_name(name) for name in names})
    assert list(short.values()) == ["sum f32 (ATen) [128]", "sum f32 (ATen) [512]"]


@pytest.mark.parametrize(
    "name", ["", "_Z", "_Z999x", "void <(", "<" * 9000, "a::" * 3000, "_" * 9000]
)
def test_any_name_gets_a_short_one(name):
    assert len(short_name(name)) < 80
    assert family_of("kernel", name) == "other"


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("triton_poi_fused_add_relu_3", "triton_poi_fused_add_relu_17", True),
        ("graph_0_cpp_fused_add_0", "graph_3_cpp_fused_add_1", True),
        ("custom_fused_kernel_3", "custom_fused_kernel_12", True),
        ("my_kernel_9f86d081884c7d65", "my_kernel_2c26b46b68ffc68f", True),
        ("k<f()::{lambda()#2}>", "k<f()::{lambda()#3}>", True),
        ("triton_poi_fused_add_3", "triton_poi_fused_mul_3", False),
        ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x32_nn", False),
        ("xmma_gemm_f32f32f32_tn", "xmma_gemm_f16f16f32_tn", False),
    ],
)
def test_only_hashes_and_counters_are_ignored(first, second, same):
    assert (stable_name(first) == stable_name(second)) == same


def test_names_that_differ_only_in_their_counters_keep_their_own_numbers():
    names = {
        "triton_poi_fused_add_relu_4711": "add_relu #4711 (Triton)",
        "triton_poi_fused_add_relu_4712": "add_relu #4712 (Triton)",
        "ampere_sgemm_128x256_nn": "gemm f32 128x256 nn (cuBLAS)",
        "ampere_sgemm_256x128_nn": "gemm f32 256x128 nn (cuBLAS)",
        "cutlass_80_tensorop_s1688gemm_128x256_16x3_nn": "gemm tf32 128x256 nn (CUTLASS)",
        "Memcpy {0} 1234": "Memcpy {0} 1234",
    }
    assert {name: short_name(name) for name in names} == names
