#include "budget.h"
#include "note.h"
#include "stats.h"

static uint64_t most_mappings, object_mappings;

void budget_init(void) {
    most_mappings = ab_options.max_mappings ? ab_options.max_mappings : ab_max_mappings / 16 * 15;
}

void budget_count(int64_t mappings) {
    stats_raise(&stats.mappings, &stats.mappings_peak, (uint64_t)mappings);
}

void budget_count_for_objects(int64_t mappings) {
    object_mappings += (uint64_t)mappings;
    budget_count(mappings);
}

bool budget_has_room(void) {
    static bool noted;
    if (stats.mappings + 2 > most_mappings) {
        note_once(&noted, "the budget of mappings has run out, so allocations may fail; raise "
                          "vm.max_map_count or max_mappings");
        return false;
    }
    return true;
}

bool budget_objects_below(unsigned sixths) {
    return 6 * object_mappings < sixths * most_mappings;
}

bool budget_is_crowded(void) {
    return 4 * stats.mappings > 3 * most_mappings;
}
