/* The planted bugs, which bugs.tsv describes. PLANTED_BUG=<name> switches one on. */

#define EACH_BUG(X) \
    X(mm_pack_pad_uncleared) \
    X(mm_weight_cache_by_address) \
    X(mm_thread_remainder) \
    X(mm_gemv_skips_zeros) \
    X(mm_transposed_block_offset) \
    X(addmm_beta_every_k_block) \
    X(addmm_bias_column_block) \
    X(bmm_shared_panel) \
    X(conv_stale_padding) \
    X(conv_origin_16_bits) \
    X(conv_scratch_budget) \
    X(conv_pointwise_group_input) \
    X(conv_depthwise_right_edge) \
    X(conv_depthwise_multipass) \
    X(conv_transposed_band_overlap) \
    X(softmax_masked_first_block) \
    X(softmax_tail_lanes_zero) \
    X(softmax_column_tail_sums) \
    X(log_softmax_split_merge) \
    X(log_softmax_absorbed_sum) \
    X(layer_norm_one_pass) \
    X(layer_norm_thread_statistics) \
    X(group_norm_group_shift) \
    X(group_norm_block_straddle) \
    X(batch_norm_block_mean) \
    X(sum_cascade_top_level) \
    X(sum_idle_thread_partial) \
    X(mean_of_chunk_means) \
    X(var_merge_count_overflow) \
    X(amax_chunk_merge_nan) \
    X(argmax_lane_ties) \
    X(argmax_byte_indices) \
    X(cumsum_carry_one_block) \
    X(topk_threshold_ties) \
    X(topk_negative_keys) \
    X(add_overlapped_tail_in_place) \
    X(add_chunk_mid_row) \
    X(mul_assumed_alignment) \
    X(mul_channel_scale_batch) \
    X(div_by_reciprocal) \
    X(where_uniform_block) \
    X(gelu_tanh_overflow) \
    X(max_pool_ceil_overhang) \
    X(avg_pool_global_shortcut) \
    X(bilinear_row_cache) \
    X(nearest_fixed_point_drift) \
    X(embedding_run_endpoints) \
    X(cat_second_batch_offset) \
    X(permute_corner_tile) \
    X(pad_fill_memset)

#define BUG_ID(name) BUG_##name,
enum { BUG_NONE, EACH_BUG(BUG_ID) BUG_END };

static int planted = BUG_NONE;
#define BUG(name) (planted == BUG_##name)

static void choose_bug(void) {
#define BUG_NAME(name) #name,
    static const char *const names[] = {"", EACH_BUG(BUG_NAME)};
    const char *wanted = getenv("PLANTED_BUG");
    if (!wanted) return;
    for (planted = 0; planted < BUG_END; planted++)
        if (!strcmp(wanted, names[planted])) return;
    /* A misspelt name must not pass for a bug that was missed. */
    fprintf(stderr, "PLANTED_BUG=%s names no bug\n", wanted);
    exit(2);
}
