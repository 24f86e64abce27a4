pulsepack_test(codec pulsepack_codec)
target_compile_definitions(codec_test PRIVATE BLOCKS_SPEC="${PROJECT_SOURCE_DIR}/spec/blocks.md")
