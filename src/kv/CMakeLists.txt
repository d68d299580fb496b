brinco_library(kv SOURCES cache_layout.cpp cache_storage.cpp kv_cache.cpp page_pool.cpp PUBLIC brinco_backend)
