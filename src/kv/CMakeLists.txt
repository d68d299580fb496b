brinco_library(kv SOURCES kv_cache.cpp page_pool.cpp PUBLIC brinco_backend)
