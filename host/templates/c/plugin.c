#include "penstock.h"

void penstock_transform(const penstock_record *record) {
    penstock_bytes reading = penstock_json(record);
    double fahrenheit;
    if (!penstock_json_float(penstock_json_get(reading, "fahrenheit"), &fahrenheit)) {
        penstock_reject("no temperature");
        return;
    }
    penstock_row(NULL);
    penstock_set_json("time", penstock_json_get(reading, "time"));
    penstock_set_json("sensor", penstock_json_get(reading, "sensor"));
    penstock_set_float("celsius", (fahrenheit - 32) * 5 / 9);
}
