#define CHECK(condition) call check(condition, __LINE__)
