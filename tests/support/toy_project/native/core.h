#ifdef __cplusplus
extern "C"
#endif
long toyext_increment(long value);
