package embedded

var FreeAddresses = freeAddresses
