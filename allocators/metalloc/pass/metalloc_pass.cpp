// The LLVM pass plugin: clang -fpass-plugin=metalloc-pass.so.
//
// It moves the stack objects whose address is taken to the secondary stacks of stacks.c, and lists
// a module's globals for globals.c. It runs last, on what the optimiser has left in memory.
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/EscapeEnumerator.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>
#if LLVM_VERSION_MAJOR >= 22
#include <llvm/Plugins/PassPlugin.h>
#else
#include <llvm/Passes/PassPlugin.h>
#endif

using namespace llvm;

namespace {

constexpr uint64_t global_alignment = 8;
constexpr int first_constructor = 1;

// Whether every use of `pointer`, which is `offset` bytes into an object of `size`, is an access at
// a fixed place inside it. Nothing can then overflow the object, or ask for its metadata.
bool stays_private(const Value *pointer, int64_t offset, uint64_t size, const DataLayout &layout) {
    auto fits = [&](uint64_t bytes) {
        return offset >= 0 && bytes <= size && static_cast<uint64_t>(offset) <= size - bytes;
    };
    auto holds = [&](Type *type) { return fits(layout.getTypeStoreSize(type).getKnownMinValue()); };
    return all_of(pointer->users(), [&](const User *user) {
        if (const auto *load = dyn_cast<LoadInst>(user)) {
            return holds(load->getType());
        }
        if (const auto *store = dyn_cast<StoreInst>(user)) {
            const Value *stored = store->getValueOperand();
            return stored != pointer && holds(stored->getType());
        }
        if (isa<BitCastInst>(user)) {
            return stays_private(user, offset, size, layout);
        }
        if (const auto *element = dyn_cast<GetElementPtrInst>(user)) {
            APInt step(64, 0);
            return element->accumulateConstantOffset(layout, step) && step.isSignedIntN(48) &&
                   stays_private(user, offset + step.getSExtValue(), size, layout);
        }
        if (const auto *copy = dyn_cast<MemIntrinsic>(user)) {
            const auto *length = dyn_cast<ConstantInt>(copy->getLength());
            return length != nullptr && fits(length->getZExtValue());
        }
        return cast<Instruction>(user)->isLifetimeStartOrEnd();
    });
}

// Rewrites one function to use the secondary stacks. The mark is restored wherever the native stack
// pointer is: at a return, at a landing pad, at the second return of setjmp, and at the end of a
// VLA's scope.
class Frame {
  public:
    explicit Frame(Function &function)
        : function(function), layout(function.getParent()->getDataLayout()),
          builder(function.getContext()) {}

    void instrument() {
        survey();
        if (fixed.empty() && arguments.empty() && variable.empty() && pads.empty() &&
            jump_targets.empty()) {
            return;
        }
        Value *at_entry = enter();
        move_variable_objects();
        for (LandingPadInst *pad : pads) {
            pad->setCleanup(true); // An exception that is only passing through stops here too.
            builder.SetInsertPoint(pad->getNextNode());
            restore(builder, builder.CreateLoad(builder.getInt64Ty(), top));
        }
        for (CallBase *call : jump_targets) {
            restore_after(call);
        }
        if (!fixed.empty() || !arguments.empty() || !variable.empty()) {
            // It adds a landing pad to calls that may throw, for a catcher built without the pass.
            EscapeEnumerator exits(function, "metalloc.unwind");
            while (IRBuilder<> *exit = exits.Next()) {
                restore(*exit, at_entry);
            }
        }
        for (Instruction *instruction : replaced) {
            instruction->eraseFromParent();
        }
    }

  private:
    Function &function;
    const DataLayout &layout;
    IRBuilder<> builder;
    SmallVector<AllocaInst *> fixed, variable;
    SmallVector<Argument *> arguments; // those passed by value in memory
    SmallVector<LandingPadInst *> pads;
    SmallVector<CallBase *> jump_targets;
    SmallVector<IntrinsicInst *> scopes;
    SmallVector<Instruction *> replaced;
    AllocaInst *top = nullptr; // holds the mark that is just above this frame's objects

    uint64_t size_of(Type *type) const {
        return layout.getTypeAllocSize(type).getKnownMinValue();
    }

    void survey_object(AllocaInst *object) {
        Type *type = object->getAllocatedType();
        if (object->isSwiftError() || layout.getTypeAllocSize(type).isScalable()) {
            return;
        }
        if (!object->isStaticAlloca()) {
            variable.push_back(object);
            return;
        }
        uint64_t count = cast<ConstantInt>(object->getArraySize())->getZExtValue();
        if (!stays_private(object, 0, count * size_of(type), layout)) {
            fixed.push_back(object);
        }
    }

    void survey() {
        for (Argument &argument : function.args()) {
            if (argument.hasByValAttr() &&
                !stays_private(&argument, 0, size_of(argument.getParamByValType()), layout)) {
                arguments.push_back(&argument);
            }
        }
        for (Instruction &instruction : instructions(function)) {
            if (auto *object = dyn_cast<AllocaInst>(&instruction)) {
                survey_object(object);
            } else if (auto *pad = dyn_cast<LandingPadInst>(&instruction)) {
                pads.push_back(pad);
            } else if (auto *call = dyn_cast<CallBase>(&instruction)) {
                Intrinsic::ID id = call->getIntrinsicID();
                if (id == Intrinsic::stacksave || id == Intrinsic::stackrestore) {
                    scopes.push_back(cast<IntrinsicInst>(call));
                } else if (call->hasFnAttr(Attribute::ReturnsTwice) ||
                           id == Intrinsic::eh_sjlj_setjmp) {
                    jump_targets.push_back(call);
                }
            }
        }
    }

    Value *call(IRBuilder<> &at, StringRef name, Type *result, ArrayRef<Value *> values = {}) {
        SmallVector<Type *> types(values.size(), at.getInt64Ty());
        FunctionType *type = FunctionType::get(result, types, false);
        CallInst *made =
            at.CreateCall(function.getParent()->getOrInsertFunction(name, type), values);
        made->setDoesNotThrow();
        return made;
    }

    Value *save() {
        return call(builder, "__metalloc_stack_save", builder.getInt64Ty());
    }

    void restore(IRBuilder<> &at, Value *mark) {
        call(at, "__metalloc_stack_restore", at.getVoidTy(), {mark});
    }

    Value *push(Value *size, Align alignment, Type *type) {
        Value *place = call(builder, "__metalloc_stack_push", builder.getInt8Ty()->getPointerTo(),
                            {size, builder.getInt64(alignment.value())});
        return builder.CreatePointerCast(place, type);
    }

    void note_top(Value *mark) {
        if (top != nullptr) {
            builder.CreateStore(mark, top);
        }
    }

    // Lifetime markers mean something only for objects on the native stack.
    void drop_lifetime_markers(Value *pointer) {
        for (User *user : pointer->users()) {
            auto *instruction = cast<Instruction>(user);
            if (instruction->isLifetimeStartOrEnd()) {
                replaced.push_back(instruction);
            } else if (isa<BitCastInst, GetElementPtrInst>(instruction)) {
                drop_lifetime_markers(instruction);
            }
        }
    }

    void move(AllocaInst *object) {
        Value *count = builder.CreateZExtOrTrunc(object->getArraySize(), builder.getInt64Ty());
        Value *size =
            builder.CreateMul(count, builder.getInt64(size_of(object->getAllocatedType())));
        drop_lifetime_markers(object);
        object->replaceAllUsesWith(push(size, object->getAlign(), object->getType()));
        replaced.push_back(object);
    }

    void move(Argument *argument) {
        Type *type = argument->getParamByValType();
        Align alignment = layout.getValueOrABITypeAlignment(argument->getParamAlign(), type);
        Value *copy = push(builder.getInt64(size_of(type)), alignment, argument->getType());
        argument->replaceAllUsesWith(copy);
        builder.CreateMemCpy(copy, alignment, argument, alignment, size_of(type));
    }

    Value *enter() {
        builder.SetInsertPoint(&function.getEntryBlock().front());
        if (!pads.empty()) {
            top = builder.CreateAlloca(builder.getInt64Ty());
        }
        Value *at_entry = save();
        for (Argument *argument : arguments) {
            move(argument);
        }
        for (AllocaInst *object : fixed) {
            move(object);
        }
        if (top != nullptr) {
            note_top(fixed.empty() && arguments.empty() ? at_entry : save());
        }
        return at_entry;
    }

    // With every variable-sized object moved, a saved stack pointer can be a mark instead.
    void move_variable_objects() {
        if (variable.empty()) {
            return;
        }
        for (AllocaInst *object : variable) {
            builder.SetInsertPoint(object);
            move(object);
            if (top != nullptr) {
                note_top(save());
            }
        }
        for (IntrinsicInst *scope : scopes) {
            builder.SetInsertPoint(scope);
            if (scope->getIntrinsicID() == Intrinsic::stacksave) {
                scope->replaceAllUsesWith(builder.CreateIntToPtr(save(), scope->getType()));
            } else {
                Value *mark = builder.CreatePtrToInt(scope->getArgOperand(0), builder.getInt64Ty());
                restore(builder, mark);
                note_top(mark);
            }
            replaced.push_back(scope);
        }
    }

    void restore_after(CallBase *jump_target) {
        builder.SetInsertPoint(jump_target);
        Value *mark = save();
        if (auto *invoke = dyn_cast<InvokeInst>(jump_target)) {
            BasicBlock *after = SplitEdge(invoke->getParent(), invoke->getNormalDest());
            builder.SetInsertPoint(&*after->getFirstInsertionPt());
        } else {
            builder.SetInsertPoint(jump_target->getNextNode());
        }
        restore(builder, mark);
        note_top(mark);
    }
};

// Globals that the linker lays out, merges or may discard by its own rules are not listed.
bool is_trackable(const GlobalVariable &global) {
    return !global.isDeclarationForLinker() && !global.isThreadLocal() && !global.hasSection() &&
           !global.hasAppendingLinkage() && global.getAddressSpace() == 0 &&
           !(global.isConstant() && global.hasGlobalUnnamedAddr()) &&
           !(global.hasLocalLinkage() && global.hasComdat());
}

// The linker joins the lists of all files in one section. Each file's constructor passes that
// section to the library, which tracks it only once.
void list_globals(Module &module) {
    IRBuilder<> builder(module.getContext());
    const DataLayout &layout = module.getDataLayout();
    Type *pointer = builder.getInt8Ty()->getPointerTo();
    StructType *record = StructType::get(pointer, builder.getInt64Ty());
    SmallVector<Constant *> records;
    for (GlobalVariable &global : module.globals()) {
        if (is_trackable(global)) {
            global.setAlignment(
                std::max(layout.getPreferredAlign(&global), Align(global_alignment)));
            uint64_t size = layout.getTypeAllocSize(global.getValueType()).getKnownMinValue();
            records.push_back(ConstantStruct::get(
                record, ConstantExpr::getPointerCast(&global, pointer), builder.getInt64(size)));
        }
    }
    if (records.empty()) {
        return;
    }
    ArrayType *type = ArrayType::get(record, records.size());
    auto *list = cast<GlobalVariable>(module.getOrInsertGlobal("metalloc.globals", type));
    list->setInitializer(ConstantArray::get(type, records));
    list->setLinkage(GlobalValue::PrivateLinkage);
    list->setSection("metalloc_globals");
    list->setAlignment(Align(global_alignment));
    appendToUsed(module, {list});

    auto edge = [&](StringRef name) {
        auto *symbol = cast<GlobalVariable>(module.getOrInsertGlobal(name, builder.getInt8Ty()));
        symbol->setVisibility(GlobalValue::HiddenVisibility);
        return symbol;
    };
    Function *constructor = Function::Create(FunctionType::get(builder.getVoidTy(), false),
                                             GlobalValue::InternalLinkage, "metalloc.load", module);
    builder.SetInsertPoint(BasicBlock::Create(module.getContext(), "", constructor));
    builder.CreateCall(module.getOrInsertFunction("__metalloc_track_globals", builder.getVoidTy(),
                                                  pointer, pointer),
                       {edge("__start_metalloc_globals"), edge("__stop_metalloc_globals")});
    builder.CreateRetVoid();
    appendToGlobalCtors(module, constructor, first_constructor);
}

struct Metalloc : PassInfoMixin<Metalloc> {
    static bool isRequired() {
        return true;
    } // The pass must run at -O0 too.

    static PreservedAnalyses run(Module &module, ModuleAnalysisManager &) {
        // Link-time optimisation, or compiling bitcode, may bring a module here twice.
        if (module.getModuleFlag("metalloc") != nullptr) {
            return PreservedAnalyses::all();
        }
        module.addModuleFlag(Module::Max, "metalloc", 1);
        SmallPtrSet<const Function *, 4> resolvers; // These run before any library is ready.
        for (const GlobalIFunc &indirect : module.ifuncs()) {
            resolvers.insert(indirect.getResolverFunction());
        }
        for (Function &function : module) {
            if (!function.isDeclarationForLinker() && !resolvers.contains(&function) &&
                !function.hasFnAttribute(Attribute::Naked) &&
                !function.hasFnAttribute(Attribute::DisableSanitizerInstrumentation)) {
                Frame(function).instrument();
            }
        }
        list_globals(module);
        return PreservedAnalyses::none();
    }
};

} // namespace

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
    return {LLVM_PLUGIN_API_VERSION, "metalloc", LLVM_VERSION_STRING, [](PassBuilder &builder) {
                builder.registerOptimizerLastEPCallback(
                    [](ModulePassManager &passes, auto...) { passes.addPass(Metalloc()); });
            }};
}
